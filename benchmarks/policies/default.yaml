apiVersion: closeknit.dev/v1alpha1
kind: SchedulerPolicy
metadata: {name: default}
spec: {}
