"""What `Trainer` and `Driver` share, in the process that owns the job."""
