apiVersion: batch/v1
kind: Job
metadata:
  name: oarlock-backlog
spec:
  completionMode: Indexed
  completions: 8  # Also the N of --shard, below.
  parallelism: 8
  backoffLimit: 24  # A pod that is evicted or killed goes on where it stopped.
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oarlock-backlog  # Not `oarlock`, or the Service would send it requests.
    spec:
      restartPolicy: Never
      # Service links would inject OARLOCK_PORT=tcp://... beside the command's own settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: oarlock
          image: oarlock
          # Status 1 says that some files have lines with errors, which a new pod would not mend.
          command:
            - sh
            - -c
            - >-
              oarlock run "$MODEL" "$INPUT" --shard "$JOB_COMPLETION_INDEX/8"
              --output "$OUTPUT/results-$JOB_COMPLETION_INDEX.jsonl" >"$TMPDIR/count";
              status=$?; cat "$TMPDIR/count"; test $status -le 1 && test -s "$TMPDIR/count"
          env:
            - name: MODEL
              value: /models/my-model
            - name: INPUT
              value: /backlog/input
            - name: OUTPUT
              value: /backlog/output
            - name: TMPDIR
              value: /tmp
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
            - name: backlog
              mountPath: /backlog
            - name: cache
              mountPath: /var/cache/oarlock
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: oarlock-models
            readOnly: true
        # A ReadWriteMany claim of yours.
        - name: backlog
          persistentVolumeClaim:
            claimName: oarlock-backlog
        - name: cache
          emptyDir:
            sizeLimit: 20Gi
        # A large PDF is saved here in parts.
        - name: tmp
          emptyDir:
            sizeLimit: 10Gi
