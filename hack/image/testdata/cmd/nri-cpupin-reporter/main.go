package main

var version string

func main() { println("the stand-in reporter", version) }
