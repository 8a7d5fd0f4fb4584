# The highest weight is the closest level.
apiVersion: closeknit.dev/v1alpha1
kind: TopologyPolicy
metadata:
  name: nvlink-first
spec:
  optimization: MinimizeSpread
  levels:
  - {name: nvlink, labelKey: example.com/nvlink, weight: 100}
  - {name: row, labelKey: example.com/row, weight: 10}
