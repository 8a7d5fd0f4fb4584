apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: jaxjob
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 4
      restartPolicy: OnFailure
      template:
        metadata:
          annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
        spec:
          containers:
          - {name: jax, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
