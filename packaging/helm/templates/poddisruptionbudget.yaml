apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stave.metadata" . | nindent 2 }}
spec:
  # Three replicas with two in sync, and three voters, can each spare one pod.
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stave.selector" . | nindent 6 }}
