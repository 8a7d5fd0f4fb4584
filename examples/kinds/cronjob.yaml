# The queue label goes on the template of the Jobs. `plan` shows the next of them.
apiVersion: batch/v1
kind: CronJob
metadata: {name: cronjob}
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    metadata:
      labels: {kueue.x-k8s.io/queue-name: kinds}
    spec:
      parallelism: 4
      completions: 4
      completionMode: Indexed
      template:
        metadata:
          annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
        spec:
          restartPolicy: Never
          containers:
          - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
