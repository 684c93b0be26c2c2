{{- if .Values.modelCache.persistent }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "winnow.metadata" (list . "") | nindent 2 }}
spec:
  accessModes: [{{ .Values.modelCache.accessMode }}]
  {{- with .Values.modelCache.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ toJson .Values.modelCache.size }} }
{{- end }}
