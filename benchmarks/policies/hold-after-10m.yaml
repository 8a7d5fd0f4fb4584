apiVersion: closeknit.dev/v1alpha1
kind: SchedulerPolicy
metadata: {name: default}
spec:
  reservation: {after: 10m}
