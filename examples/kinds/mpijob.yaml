# The launcher is rank 0, beside workers 1 to 3.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  slotsPerWorker: 8
  runLauncherAsWorker: true
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template: &template
        metadata:
          annotations:
            kueue.x-k8s.io/podset-required-topology: example.com/rack
            kueue.x-k8s.io/podset-group-name: ranks
        spec:
          restartPolicy: Never
          containers:
          - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
    Worker:
      replicas: 3
      template: *template
