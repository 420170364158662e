<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>highmark.rivals</groupId>
  <artifactId>parent</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <modules>
    <module>common</module>
    <module>parallel-consumer</module>
    <module>spring</module>
  </modules>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <rivals.target>${project.basedir}/../../../../target/rivals/java</rivals.target>
  </properties>

  <build>
    <sourceDirectory>src</sourceDirectory>
    <directory>${rivals.target}/${project.artifactId}</directory>
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-resources-plugin</artifactId>
          <version>3.5.0</version>
        </plugin>
        <plugin>
          <artifactId>maven-compiler-plugin</artifactId>
          <version>3.16.0</version>
          <configuration>
            <compilerArgs>
              <!-- The two that are off speak of the dependencies' jars. -->
              <arg>-Xlint:all,-classfile,-path</arg>
              <arg>-Werror</arg>
            </compilerArgs>
            <showWarnings>true</showWarnings>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-dependency-plugin</artifactId>
          <version>3.11.0</version>
          <configuration>
            <outputFile>${project.build.directory}/classpath</outputFile>
          </configuration>
        </plugin>
      </plugins>
    </pluginManagement>
  </build>
</project>
