apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # preStop 5 s + drain_deadline 25 s + commit and leave 4 s, and some room.
      terminationGracePeriodSeconds: 40
      containers:
        - name: billing
          image: registry.example.com/billing:1.0.0
          ports:
            - {name: status, containerPort: 9464}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 256Mi}
          startupProbe:
            httpGet: {path: /livez, port: status}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /livez, port: status}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}
