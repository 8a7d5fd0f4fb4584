apiVersion: closeknit.dev/v1alpha1
kind: SchedulerPolicy
metadata: {name: default}
spec:
  reservation: {after: 0s}
  defragmentation: {enabled: true}
  ordering: {favorShortJobs: true}
