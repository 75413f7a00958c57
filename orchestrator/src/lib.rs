//! Plans sweeps, schedules their tasks, stores the results and reports them.
