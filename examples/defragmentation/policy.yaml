# A job that has quota but no shape may displace lower-priority jobs of any queue.
apiVersion: closeknit.dev/v1alpha1
kind: SchedulerPolicy
metadata: {name: default}
spec:
  defragmentation:
    enabled: true
    after: 0s  # At once, for the example's sake. A real cluster would first wait, say, 30m.
