apiVersion: apps/v1
kind: Deployment
metadata:
  name: oarlock
spec:
  # No `replicas`: the autoscaler owns that number.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      # Service links would inject OARLOCK_PORT=tcp://... beside the server's own settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The shutdown delay, a request's default deadline of 60 s, and time to spare.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: oarlock
      containers:
        - name: oarlock
          image: oarlock
          env:
            # Keep serving after SIGTERM until every proxy has dropped this pod.
            - name: OARLOCK_SHUTDOWN_DELAY_SECONDS
              value: "10"
            - name: OARLOCK_LOG_FORMAT
              value: json
            - name: OARLOCK_METRICS_PORT
              value: "8002"
          envFrom:
            - secretRef:
                name: oarlock-keys  # OARLOCK_API_KEY, OARLOCK_ADMIN_KEY
                optional: true
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
            - name: metrics
              containerPort: 8002
          # /healthz answers while models load, so a slow load is never killed; it only stays unready.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
              ephemeral-storage: 4Gi
            limits:
              cpu: "2"  # `threads: auto` sizes itself from this limit.
              memory: 4Gi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
            - name: cache
              mountPath: /var/cache/oarlock
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: oarlock-models
            readOnly: true
        # Holds a copy of each loaded model, and two while one is being replaced.
        - name: cache
          emptyDir:
            sizeLimit: 20Gi
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
