// Runs the manual's recipe, and prints what it reads.
package main

import (
	"encoding/json"
	"fmt"
)

func main() {
	for _, key := range []string{"prices:a b/c", "prices:none", "nothing:1"} {
		var row struct{ Price json.Number }
		isFound, err := Read(key, &row)
		fmt.Println(isFound, row.Price, err)
	}
}
