{{- if .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stave.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stave.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Without TLS, whoever reaches the internal port can pose as a node.
    - from:
        - podSelector:
            matchLabels:
              {{- include "stave.selector" . | nindent 14 }}
      ports:
        - { port: 9093 }
    - ports:
        - { port: 1, endPort: 9092 }
        - { port: 9094, endPort: 65535 }
{{- end }}
