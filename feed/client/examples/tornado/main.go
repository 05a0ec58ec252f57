// Command tornado prints every tornado warning that reaches the node named by its argument.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/client"
)

func main() {
	warnings := client.New(os.Args[1]).Subscribe(client.Request{Match: "awips=^TOR"})
	for sample, err := range warnings.Samples(context.Background()) {
		if err != nil {
			log.Print(err) // a gap, after which the loop goes on, or a refusal
		} else {
			fmt.Printf("%s\n", feed.Bare(sample.Body))
		}
	}
}
