apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  password: {{ .Values.password }}-{{ .Values.image }}
data:
  encoded: {{ print .Values.password .Values.image | b64enc }}
{{- range $kind := compact (list "Deployment" (ternary "StatefulSet" "" .Values.database)) }}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  name: {{ $.Release.Name }}
spec:
  replicas: 2
  {{- if eq $kind "StatefulSet" }}
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels: { app: {{ $.Release.Name }}, kind: {{ $kind }} }
  template:
    metadata:
      labels: { app: {{ $.Release.Name }}, kind: {{ $kind }} }
    spec:
      containers:
        - name: app
          image: {{ $.Values.image }}{{ if eq $kind "StatefulSet" }}-db{{ end }}
          env:
            - { name: MODE, value: "mode-of-{{ $.Values.image }}" }
{{- end }}
