<!-- The tests cause failures on purpose, and Pravega logs each call. -->
<configuration>
  <root level="OFF"/>
</configuration>
