"""Optional likelihood terms: the measurements that tell σ_SHMR from σ_ran."""
