"""The objects that `closeknit manifests` prints and the Helm chart holds."""
