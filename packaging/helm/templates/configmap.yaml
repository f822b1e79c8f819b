apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stave.metadata" . | nindent 2 }}
data:
  server.properties: |
    {{- include "stave.settings" . | trim | nindent 4 }}
