# One job. Apply it through kustomization.yaml, which adds the SQL.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: risk
spec:
  # A second replica would be a second job, and send every result again.
  replicas: 1
  # Otherwise a pod that never becomes ready, as after a refused edit, blocks its own replacement.
  podManagementPolicy: Parallel
  serviceName: risk
  selector:
    matchLabels: { app: risk }
  template:
    metadata:
      labels: { app: risk }
    spec:
      # For the last checkpoint.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: samestream
          image: samestream
          args: [run, /jobs/risk.sql, --listen, "0.0.0.0:8080", --log-format, json]
          env:
            - { name: KAFKA, value: "kafka:9092" }
            - name: SAMESTREAM_TOKEN
              valueFrom:
                secretKeyRef: { name: risk, key: token }
          ports:
            - { name: http, containerPort: 8080 }
          # It succeeds during a recovery, however long, so there is no startup probe.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            initialDelaySeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          # The job takes half of the limit as its --memory.
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: sql, mountPath: /jobs, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: sql, configMap: { name: risk-sql } }
        - { name: scratch, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: risk
spec:
  selector: { app: risk }
  ports:
    - { name: http, port: 8080, targetPort: http }
