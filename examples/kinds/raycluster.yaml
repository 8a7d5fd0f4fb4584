# Two replicas of two hosts in one rack, and a head with no GPU.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raycluster
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  headGroupSpec:
    template:
      spec:
        containers:
        - {name: ray, image: example.com/ray}
  workerGroupSpecs:
  - groupName: gpus
    replicas: 2
    numOfHosts: 2
    template:
      metadata:
        annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
      spec:
        containers:
        - {name: ray, image: example.com/ray, resources: {limits: {nvidia.com/gpu: 8}}}
