//! A worker process: takes tasks from an orchestrator and runs them.
