// Runs franz-go or sarama at its default settings, flat out until it is killed. Ten times a second
// it prints its bytes, errors and assignments so far.
package main

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"
)

type job struct {
	produce                                 bool
	bootstrap, topic, group, user, password string
	tls                                     *tls.Config
}

var bytes, failures, assignments atomic.Int64

// Random, since franz-go compresses by default.
func record() []byte {
	value := make([]byte, 1024)
	rand.Read(value)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func count(size int, err error) {
	if err == nil {
		bytes.Add(int64(size))
	} else if failures.Add(1) <= 3 {
		log.Print(err)
	}
}

func (work job) usesSasl() bool {
	return work.tls == nil || len(work.tls.Certificates) == 0
}

func trusting(file, own string) *tls.Config {
	if file == "" {
		return nil
	}
	authority, err := os.ReadFile(file)
	check(err)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(authority)
	config := &tls.Config{RootCAs: pool}
	if own != "" {
		certificate, err := tls.LoadX509KeyPair(own, own)
		check(err)
		config.Certificates = append(config.Certificates, certificate)
	}
	return config
}

func main() {
	args := os.Args[2:]
	work := job{args[0] == "produce", args[1], args[2], args[3], args[4], args[5], trusting(args[6], args[7])}
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			fmt.Println(bytes.Load(), failures.Load(), assignments.Load())
		}
	}()
	switch os.Args[1] {
	case "franz-go":
		runFranz(work)
	case "sarama":
		runSarama(work)
	default:
		log.Fatalf("no library %q", os.Args[1])
	}
}
