//! The gRPC protocol, package evgraft.v1.
