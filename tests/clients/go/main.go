// Runs franz-go or sarama at its default settings, flat out until it is killed.
package main

import (
	"crypto/rand"
	"log"
	"os"
)

type job struct {
	produce                                 bool
	bootstrap, topic, group, user, password string
}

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

func main() {
	args := os.Args[2:]
	work := job{args[0] == "produce", args[1], args[2], args[3], args[4], args[5]}
	switch os.Args[1] {
	case "franz-go":
		runFranz(work)
	case "sarama":
		runSarama(work)
	default:
		log.Fatalf("no library %q", os.Args[1])
	}
}
