# Made by `make chart` from src/closeknit/install. Do not edit.
apiVersion: v2
name: closeknit
description: A topology-aware GPU gang scheduler for Kubernetes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.30.0-0'
