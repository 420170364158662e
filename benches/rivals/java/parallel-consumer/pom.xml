<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>highmark.rivals</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
  </parent>
  <artifactId>parallel-consumer</artifactId>

  <dependencies>
    <dependency>
      <groupId>highmark.rivals</groupId>
      <artifactId>common</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>io.confluent.parallelconsumer</groupId>
      <artifactId>parallel-consumer-core</artifactId>
      <version>0.5.3.3</version>
    </dependency>
  </dependencies>
</project>
