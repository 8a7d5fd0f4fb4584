# Two Jobs of two pods, all in one rack. Ranks follow the Job's index, then the pod's.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jobset
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  replicatedJobs:
  - name: workers
    replicas: 2
    template:
      spec:
        completionMode: Indexed
        parallelism: 2
        completions: 2
        template:
          metadata:
            annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
          spec:
            restartPolicy: Never
            containers:
            - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
