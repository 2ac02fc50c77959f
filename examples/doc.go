// Package examples holds runnable programs, one in each folder. Its own test
// compiles the code in the README and the docs.
package examples
