<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Only a list of jars to fetch: nothing is built from it. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>highmark</groupId>
  <artifactId>kafka-jars</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>${logging.group}</groupId>
      <artifactId>${logging.artifact}</artifactId>
      <version>${logging.version}</version>
    </dependency>
  </dependencies>
</project>
