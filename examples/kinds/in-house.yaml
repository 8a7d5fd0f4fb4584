# The description of an in-house kind, and a job of that kind.
apiVersion: closeknit.dev/v1alpha1
kind: JobKind
metadata: {name: sweeps}
spec:
  apiVersion: example.com/v1
  kind: Sweep
  plural: sweeps
  suspend: spec.control.paused
  podSets:
  - template: spec.roles[*].template
    count: spec.roles[*].size
  rankLabel: example.com/rank
  succeeded: [{field: status.phase, values: [Done]}]
  failed: [{condition: Failed}]
---
apiVersion: example.com/v1
kind: Sweep
metadata:
  name: sweep
  labels: {kueue.x-k8s.io/queue-name: kinds}
spec:
  roles:
  - name: trainers
    size: 4
    template:
      metadata:
        annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
      spec:
        containers:
        - {name: main, image: example.com/trainer, resources: {limits: {nvidia.com/gpu: 8}}}
