# A Deployment whose four pods start together, and its settings.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: appwrapper
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  components:
  - template:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: appwrapper}
      data: {model: example.com/trainer}
  - template:
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: appwrapper}
      spec:
        replicas: 4
        selector: {matchLabels: {app: wrapped}}
        template:
          metadata:
            labels: {app: wrapped}
            annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
          spec:
            containers:
            - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
