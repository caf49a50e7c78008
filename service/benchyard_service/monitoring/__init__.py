"""What an operator watches: logs with request ids, and Prometheus metrics."""
