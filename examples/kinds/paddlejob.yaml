# The group name keeps both replica types in the same rack.
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: paddlejob
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  paddleReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        metadata:
          annotations:
            kueue.x-k8s.io/podset-required-topology: example.com/rack
            kueue.x-k8s.io/podset-group-name: ranks
        spec:
          containers:
          - {name: paddle, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template: *template
