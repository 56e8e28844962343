// Command lumberjack sends each line of its standard input as a Filebeat event,
// through Elastic's client. It ends once all are acknowledged.
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"net"
	"os"
	"slices"
	"time"

	lumber "github.com/elastic/go-lumber/client/v2"
)

func main() {
	address := flag.String("address", "", "where to connect, as host:port")
	level := flag.Int("compression", 3, "the zlib level, or 0 for none")
	ca := flag.String("ca", "", "the certificate to trust, which turns on TLS")
	flag.Parse()

	var events []any
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		events = append(events, map[string]any{
			"@timestamp": "2026-01-01T00:00:00.123Z",
			"host":       map[string]any{"name": "web"},
			"message":    lines.Text(),
		})
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}

	client, err := lumber.SyncDialWith(dialer(*ca), *address, lumber.CompressionLevel(*level), lumber.Timeout(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	for window := range slices.Chunk(events, 2048) {
		if acknowledged, err := client.Send(window); err != nil || acknowledged != len(window) {
			log.Fatalf("%d of %d events were acknowledged: %v", acknowledged, len(window), err)
		}
	}
}

func dialer(ca string) func(network, address string) (net.Conn, error) {
	if ca == "" {
		return net.Dial
	}
	certificate, err := os.ReadFile(ca)
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).Dial
}
