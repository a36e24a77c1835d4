import java.io.File;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteBufferSerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Arguments: the folder of .avsc files, the bootstrap servers, the topic prefix, and how many to send. */
public class PublishPayments {
  public static void main(String[] arguments) throws Exception {
    Schema schema = new Schema.Parser().parse(new File(arguments[0], "interaction.avsc"));
    var encoder = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), schema);
    Map<String, Object> config = Map.of("bootstrap.servers", arguments[1], "compression.type", "zstd");
    String topic = arguments[2] + ".interactions";
    String stream = UUID.randomUUID().toString();

    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new ByteBufferSerializer())) {
      for (long sequence = 0; sequence < Long.parseLong(arguments[3]); sequence++) {
        ByteBuffer value = encoder.encode(payment(schema, stream, sequence));
        // The stream is the key, which keeps its records in order. get() throws if delivery fails.
        producer.send(new ProducerRecord<>(topic, stream, value)).get();
      }
    }
  }

  static GenericRecord payment(Schema schema, String stream, long sequence) {
    var card = item(schema, "participants").set("role", "payer").set("type", "card").set("id", "card-" + sequence % 5);
    var shop = item(schema, "participants").set("role", "payee").set("type", "shop").set("id", "shop-" + sequence % 3);
    var amount = item(schema, "attributes").set("name", "amount").set("number", 9.5 + sequence);
    return new GenericRecordBuilder(schema)
        .set("type", "payment")
        .set("time", System.currentTimeMillis() * 1000)
        .set("participants", List.of(card.build(), shop.build()))
        .set("attributes", List.of(amount.build()))
        .set("event_id", "payment-" + sequence)
        .set("stream", stream)
        .set("sequence", sequence)
        .build();
  }

  static GenericRecordBuilder item(Schema schema, String arrayField) {
    return new GenericRecordBuilder(schema.getField(arrayField).schema().getElementType());
  }
}
