import java.io.File;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Arguments: the folder of .avsc files, the bootstrap servers, the topic prefix, and how many to print. */
public class ReadPredictions {
  public static void main(String[] arguments) throws Exception {
    Schema prediction = new Schema.Parser().parse(new File(arguments[0], "prediction.avsc"));
    Schema answer = new Schema.Parser().parse(new File(arguments[0], "answer.avsc"));
    // Answers to queries share the topic. With no reader schema, each record is read as it was written.
    var decoder = new BinaryMessageDecoder<GenericRecord>(GenericData.get(), null);
    decoder.addSchema(prediction);
    decoder.addSchema(answer);
    Map<String, Object> config = Map.of(
        "bootstrap.servers", arguments[1],
        "group.id", arguments[2] + ".java-example",
        "enable.auto.commit", false,
        "auto.offset.reset", "earliest",
        // Java's default would also show what a crashed worker never committed.
        "isolation.level", "read_committed");

    try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      consumer.subscribe(List.of(arguments[2] + ".predictions"));
      int left = Integer.parseInt(arguments[3]);
      while (left > 0) {
        for (var message : consumer.poll(Duration.ofSeconds(1))) {
          GenericRecord record = decoder.decode(message.value());
          if (record.getSchema().getName().equals("Prediction") && left-- > 0) {
            System.out.println(record);
          }
        }
      }
    }
  }
}
