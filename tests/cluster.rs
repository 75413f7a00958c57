//! Several orchestrators on real etcd and S3 servers. `.ci/cluster` installs the servers and runs the ignored tests.

mod deletion;
mod etcd;
mod farm;
mod faults;
#[cfg(feature = "etcd")]
mod fence;
mod limits;
mod link;
mod protection;
mod search;
mod setup;
