apiVersion: v1
kind: Service
metadata:
  {{- include "winnow.metadata" (list . "") | nindent 2 }}
    app.kubernetes.io/component: server
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "winnow.selector" . | nindent 4 }}
  ports:
    {{- include "winnow.ports" . | nindent 4 }}
---
# The Service above pins a gRPC channel to one pod. This name lists them all, for round_robin.
apiVersion: v1
kind: Service
metadata:
  {{- include "winnow.metadata" (list . "-headless") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "winnow.selector" . | nindent 4 }}
  ports:
    {{- include "winnow.ports" . | nindent 4 }}
