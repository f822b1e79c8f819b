apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "stave.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "stave.name" . }}
  replicas: {{ .Values.replicas }}
  # The first pod is not ready until the other voters run.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ .Values.updateStrategy }}
  minReadySeconds: {{ .Values.minReadySeconds }}
  selector:
    matchLabels:
      {{- include "stave.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stave.selector" . | nindent 8 }}
      annotations:
        # A change to the settings restarts the pods.
        checksum/settings: {{ include "stave.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          {{- toYaml .Values.seccompProfile | nindent 10 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- if not .Values.shareMachines }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "stave.selector" . | nindent 18 }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: stave
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, /etc/stave/settings/server.properties]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: client, containerPort: 9092 }
            - { name: internal, containerPort: 9093 }
            - { name: metrics, containerPort: 9404 }
          # /healthz succeeds during recovery, so a long recovery needs no longer limit here.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # `kubectl describe pod` then shows why a node refused to start, and the fix.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: data, mountPath: /var/lib/stave }
            - { name: settings, mountPath: /etc/stave/settings, readOnly: true }
            {{- if .Values.secret }}
            - { name: secret, mountPath: /etc/stave/secret, readOnly: true }
            {{- end }}
      volumes:
        - name: settings
          configMap:
            name: {{ include "stave.name" . }}
        {{- with .Values.secret }}
        - name: secret
          secret:
            secretName: {{ . | quote }}
            defaultMode: 0440
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
