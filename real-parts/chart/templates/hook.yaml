{{- if .Values.hook }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-rollback
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - { name: migrate, image: migrate }
{{- end }}
