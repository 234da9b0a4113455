<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.daybook</groupId>
    <artifactId>daybook-java</artifactId>
    <version>0.1.0</version>
  </parent>
  <!-- Runs Pravega's own processes, on its own dependencies, with nothing added but the plug-in's jar. -->
  <artifactId>daybook-pravega-system-test</artifactId>

  <dependencies>
    <dependency>
      <groupId>io.pravega</groupId>
      <artifactId>pravega-segmentstore-server-host</artifactId>
      <version>${pravega.version}</version>
      <scope>test</scope>
      <!-- The SDKs of Hadoop and three clouds. -->
      <exclusions>
        <exclusion>
          <groupId>io.pravega</groupId>
          <artifactId>pravega-bindings</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>io.pravega</groupId>
      <artifactId>pravega-controller</artifactId>
      <version>${pravega.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>io.daybook</groupId>
      <artifactId>daybook-client</artifactId>
      <version>${project.version}</version>
      <type>test-jar</type>
      <scope>test</scope>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <!-- Only has the plug-in built first. -->
    <dependency>
      <groupId>io.daybook</groupId>
      <artifactId>daybook-pravega</artifactId>
      <version>${project.version}</version>
      <type>pom</type>
      <scope>test</scope>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <skipIfEmpty>true</skipIfEmpty>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
