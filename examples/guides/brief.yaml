# A job whose pods, on the sandbox, succeed after five seconds.
apiVersion: batch/v1
kind: Job
metadata:
  name: brief
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  backoffLimitPerIndex: 6
  maxFailedIndexes: 0
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
        closeknit.dev/sandbox-run-seconds: "5"
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/trainer
        resources: {limits: {nvidia.com/gpu: 4}}
