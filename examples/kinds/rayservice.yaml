# Four workers in one rack, and a head with no GPU.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: rayservice
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  serveConfigV2: "applications: [{name: model, import_path: model.app}]"
  rayClusterConfig:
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
