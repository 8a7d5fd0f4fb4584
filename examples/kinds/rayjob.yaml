# KubeRay can suspend a RayJob only if its cluster ends with it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rayjob
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  entrypoint: python train.py
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers:
          - {name: ray, image: example.com/ray}
    workerGroupSpecs:
    - groupName: gpus
      replicas: 4
      template:
        metadata:
          annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
        spec:
          containers:
          - {name: ray, image: example.com/ray, resources: {limits: {nvidia.com/gpu: 8}}}
