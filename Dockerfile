FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -o /out/ ./cmd/... && mkdir /data

# With cgo, Pebble keeps its caches off the Go heap, so the image has a C library.
FROM gcr.io/distroless/base-debian13:nonroot
COPY --from=build /out/ /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV DAYBOOK_DIR=/data
VOLUME /data
EXPOSE 4181 4182
ENTRYPOINT ["bookie"]
CMD ["standalone"]
