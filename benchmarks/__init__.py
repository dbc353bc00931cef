"""Arms and control laws that only the tests and the benchmark scripts use."""
