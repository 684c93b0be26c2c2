{{- if .Values.hubToken.value }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "winnow.metadata" (list . "") | nindent 2 }}
data:
  {{ quote .Values.hubToken.key }}: {{ b64enc .Values.hubToken.value | quote }}
{{- end }}
