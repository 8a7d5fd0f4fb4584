# The runtime has the template and its topology; the TrainJob has the size.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch-in-a-rack}
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      replicatedJobs:
      - name: node
        template:
          metadata:
            labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
          spec:
            template:
              metadata:
                annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
              spec:
                restartPolicy: Never
                containers:
                - {name: node, image: example.com/trainer}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: trainjob
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  runtimeRef: {name: torch-in-a-rack}
  trainer:
    numNodes: 4
    resourcesPerNode:
      limits: {nvidia.com/gpu: 8}
