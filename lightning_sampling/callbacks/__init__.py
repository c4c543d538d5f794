"""Lightning callbacks: loss forwarding, epoch boundaries and monitoring."""
