apiVersion: v1
kind: Service
metadata:
  {{- include "stave.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # No pod is ready without a quorum. The voters need their names to form one, and brokers serve without one.
  publishNotReadyAddresses: true
  selector:
    {{- include "stave.selector" . | nindent 4 }}
  ports:
    - { name: client, port: 9092 }
    - { name: internal, port: 9093 }
    - { name: metrics, port: 9404 }
